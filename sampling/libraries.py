"""Importing torch and `transformers`, which is most of a process's start-up, with less waste.

It works only if this module is imported before any model or tokenizer class is.
"""

import gc
from unittest.mock import patch

# Their objects last to the end, so the collector's passes over them find nothing.
_collecting = gc.isenabled()
gc.disable()
try:
    import transformers.utils

    # It would import scikit-learn, SciPy and pandas, only to tune assisted generation.
    with patch.object(transformers.utils, "is_sklearn_available", lambda: False):
        import transformers.generation.candidate_generator
    import transformers.modeling_utils
finally:
    if _collecting:
        gc.enable()
