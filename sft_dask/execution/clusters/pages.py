"""The web pages of a scheduler that a command starts, which TLS does not cover."""

import secrets
from typing import Any

from distributed import Scheduler
from tornado.routing import RuleRouter

HTTP_ADDRESS = "127.0.0.1:0"
"""Unless told otherwise, Dask serves plain HTTP on every interface, whatever the host and under TLS too."""


class PrivateScheduler(Scheduler):
    """Serves pages only under a secret path, since every account of a machine can reach loopback."""

    def __init__(self, *arguments: Any, dashboard: bool, **options: Any) -> None:
        self._secret, self._has_dashboard = f"/{secrets.token_hex(16)}", dashboard
        super().__init__(*arguments, dashboard=dashboard, **options | {"http_prefix": self._secret})

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        super().start_http_server(*arguments, **options)
        # The prefix alone would not do: Dask's / and /sitemap.json give it away.
        self.http_server.request_callback = RuleRouter([(f"{self._secret}/.*", self.http_application)])

    @property
    def dashboard_link(self) -> str | None:
        server = self.http_server
        return f"http://{server.address}:{server.port}{self._secret}/status" if self._has_dashboard else None
