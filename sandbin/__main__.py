from sandbin.cli.main import main

raise SystemExit(main())
