"""What instances have been through: `why`, `backtest`, `fork`, `export` and `import`."""
