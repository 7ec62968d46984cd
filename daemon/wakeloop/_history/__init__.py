"""What a namespace has been through, as a file: `export` and `import`."""
