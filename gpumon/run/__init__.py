"""The state that records fold into."""
