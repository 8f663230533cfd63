from tests.rules.conftest import registry  # noqa: F401
