"""Reading and writing tabular files, and the file formats of other relevance tools."""
