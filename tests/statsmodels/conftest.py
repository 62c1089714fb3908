from tests.glum.conftest import uploads

__all__ = ["uploads"]
