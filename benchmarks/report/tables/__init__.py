"""The tables of a report or a comparison, as text that the Markdown, the page and the summary all print."""
