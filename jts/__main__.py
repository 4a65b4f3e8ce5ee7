from jts.edges.cli import main

main()
