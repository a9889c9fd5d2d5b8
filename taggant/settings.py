"""The deployment, from TAGGANT_* variables. With none set, everything lives in ~/.taggant."""

from pathlib import Path

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from .errors import InvalidInput

SHORTEST_ADMIN_TOKEN = 8


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TAGGANT_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: Path.home() / ".taggant")
    database_url: str | None = Field(default=None, repr=False)
    database_password_file: Path | None = None
    broker_url: str | None = Field(default=None, repr=False)
    storage_url: str | None = None
    admin_token: SecretStr | None = Field(default=None, min_length=SHORTEST_ADMIN_TOKEN)
    # A job whose worker has been silent this long is given to another.
    lease_seconds: float = Field(default=30, ge=1)

    # Where copies are checked, and where training and attacks run.
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()

    @property
    def scratch(self) -> Path:
        return self.home / "scratch"


def settings_from_environment() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        raise InvalidInput(f"TAGGANT_{str(first['loc'][0]).upper()}: {first['msg']}") from None
