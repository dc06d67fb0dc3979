from dawnsi.cli import main

main()
