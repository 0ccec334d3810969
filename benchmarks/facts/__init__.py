"""From a document to facts and practice questions, and from questions across lessons to answers."""
