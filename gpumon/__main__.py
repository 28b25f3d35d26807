from gpumon.cli.main import main

raise SystemExit(main())
