from tests.support.attached import owner  # noqa: F401
from tests.support.supabase import supabase  # noqa: F401
