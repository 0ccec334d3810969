"""An adapter bank's router: from a prompt's words alone, which adapter it trains and which answers it.

`router`             the `Router`, and the names of a bank's files
`features`           a prompt as weighted words, word pairs and stems
`profile`            what the prompts of one skill have in common
`change_detection`   noticing that the training stream has moved on to another skill
`topics`             which lesson of facts a question is about
"""
