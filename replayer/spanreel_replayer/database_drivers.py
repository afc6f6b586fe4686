"""Extends the guard to database drivers that connect from compiled code, by asking where each is headed."""

import os
import re
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from itertools import cycle
from typing import Any

from spanreel_instrumentation.patching import Patches
from spanreel_replayer.guard import check

database_drivers = Patches()
_wrap = partial(database_drivers.wrap, optional=True)

_POSTGRES_PORT, _MYSQL_PORT, _SQL_SERVER_PORT = 5432, 3306, 1433
_ODBC_SETTING = re.compile(r"\s*([^=;]+?)\s*=\s*(?:\{((?:[^}]|}})*)}|([^;]*))")
_ODBC_HOSTS = ("server", "servername", "host", "hostname", "address", "addr")
_SERVER = re.compile(
    r"(?i)(?:(?:tcp|lpc|np|admin):)?(?:\\\\|//)?\[?((?<=\[)[^]]*|::1|[^,:\\/\s]*)]?(.*)", re.S
)
"""The host and the rest of such as `tcp:host,1433`, `host\\instance`, `[::1]:1433` or `host:1521/service`."""
_SERVER_PORT = re.compile(r"[,:]\s*(\d+)")
_THIS_MACHINE = (".", "(local)", "(localdb)")


def _port(given: object, usual: int) -> int:
    return (str(given).isdecimal() and int(str(given))) or usual


def _check_postgres(parameters: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    addresses, hosts, ports = (
        str(parameters.get(name) or os.environ.get(f"PG{name.upper()}", ""))
        for name in ("hostaddr", "host", "port")
    )
    for host, port in zip((addresses or hosts).split(","), cycle(ports.split(","))):
        if host and not host.startswith(("/", "@")):  # or else it is a Unix socket
            check(host, _port(port, _POSTGRES_PORT))


@_wrap("psycopg.connection", "conninfo_attempts")
@_wrap("psycopg.connection_async", "conninfo_attempts_async")
def _psycopg_connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    _check_postgres(args[0])
    return wrapped(*args, **kwargs)


@_wrap("psycopg2", "_connect")
def _psycopg2_connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    _check_postgres(import_module("psycopg2.extensions").parse_dsn(args[0]))
    return wrapped(*args, **kwargs)


@_wrap("MySQLdb.connections", "Connection.__init__")
def _mysqlclient_connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    given = dict(zip(("host", "user", "password", "database", "port"), args, strict=False)) | kwargs
    if given.get("host") not in (None, "", "localhost"):  # or else it takes a Unix socket
        check(given["host"], _port(given.get("port"), _MYSQL_PORT))
    return wrapped(*args, **kwargs)


@_wrap("mysql.connector.connection_cext", "CMySQLConnection._open_connection")
def _mysql_connector_connect(wrapped: Any, connection: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    if not connection.unix_socket:
        check(connection.server_host, connection.server_port)
    return wrapped(*args, **kwargs)


def _check_server(server: str, port: object) -> None:
    __tracebackhide__ = True
    if (found := _SERVER.fullmatch(server)) and (host := found[1]):  # a Unix socket's path has none
        port = own[1] if (own := _SERVER_PORT.search(found[2])) else port
        check("localhost" if host.lower() in _THIS_MACHINE else host, _port(port, _SQL_SERVER_PORT))


@_wrap("pymssql._mssql", "connect")
def _pymssql_connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    _check_server(args[0] if args else kwargs.get("server", ""), kwargs.get("port"))
    return wrapped(*args, **kwargs)


@_wrap("pyodbc", "connect")
@_wrap("mssql_python.connection", "Connection.__init__")
def _odbc_connect(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    __tracebackhide__ = True
    text = args[0] if args else kwargs.get("connection_str", "")
    settings = [(name, braced or bare) for name, braced, bare in _ODBC_SETTING.findall(str(text))]
    given = {name.lower(): str(value).strip() for name, value in (*settings, *kwargs.items())}
    for name in _ODBC_HOSTS:
        _check_server(given.get(name, ""), given.get("port"))
    return wrapped(*args, **kwargs)
