from roadcast.cli.main import main

main()
