"""Problems in, figures out: data files, generated claims, statistics and reports."""
