"""The site: a page, a sign-in, and the gateway at /ai."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, Response
from fastapi.requests import HTTPConnection
from fastapi.responses import FileResponse
from pydantic import BaseModel

from gateway import Caller

from . import shop
from .agent import STAFF, customer, make_gateway


class Credentials(BaseModel):
    name: str
    password: str


def make_app(**settings: Any) -> FastAPI:
    sessions: dict[str, str] = {}

    async def who(request: HTTPConnection) -> Caller | None:
        name = sessions.get(request.cookies.get("session", ""))
        if name is None:
            return None
        return STAFF if name in shop.SUPERVISORS else customer(name)

    gateway = make_gateway(auth=who, **settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with gateway:
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/ai", gateway)

    @app.get("/")
    async def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("page.html"))

    @app.post("/sign-in")
    async def sign_in(user: Credentials, response: Response) -> dict[str, bool]:
        if not shop.password_is_right(user.name, user.password):
            raise HTTPException(401, "Wrong name or password.")
        session = secrets.token_urlsafe()
        sessions[session] = user.name
        response.set_cookie("session", session, httponly=True, samesite="strict")
        return {"supervisor": user.name in shop.SUPERVISORS}

    return app
