from carbonbench.cli.compare import print_comparison as print_comparison
