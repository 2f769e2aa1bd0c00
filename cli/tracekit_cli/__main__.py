from tracekit_cli.app import main

main()
