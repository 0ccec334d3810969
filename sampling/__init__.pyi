from .records.errors import UsageError as UsageError
