from framedrift.daemon.cli.main import main

main()
