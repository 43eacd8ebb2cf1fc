"""Starting the pods of a gang all together or not at all. docs/concepts/gangs.md has the steps."""
