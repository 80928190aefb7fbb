from shardcheck.cli import main

main(prog_name="shardcheck")
