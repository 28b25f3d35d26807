"""The verdict of `gpumon check`: limits, judgements, and the forms that CI systems read."""
