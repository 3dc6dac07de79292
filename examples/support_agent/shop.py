"""Stands in for your accounts, your database and your search index."""

import re
import secrets
from dataclasses import dataclass

PASSWORDS = {"alice": "teapot", "bob": "kettle", "sam": "ledger"}
SUPERVISORS = {"sam"}

ARTICLES = {
    "ship|deliver|arriv": "Orders arrive within five working days of shipping.",
    "refund|money back": "A refund reaches the customer's card within three days.",
}


@dataclass
class Order:
    customer: str
    item: str
    price: int  # in dollars
    card: str
    refunded: int = 0


ORDERS = {
    1001: Order("alice", "teapot", 40, "4111 1111 1111 1111"),
    1002: Order("alice", "espresso machine", 450, "4111 1111 1111 1111"),
    1003: Order("bob", "kettle", 60, "5555 5555 5555 4444"),
}


def orders_of(customer: str) -> str:
    own = [f"{id} ({order.item})" for id, order in ORDERS.items() if order.customer == customer]
    return f"The customer's orders: {', '.join(own) or 'none'}."


def search(question: str) -> list[str]:
    return [text for words, text in ARTICLES.items() if re.search(words, question, re.IGNORECASE)]


def password_is_right(name: str, password: str) -> bool:
    return name in PASSWORDS and secrets.compare_digest(PASSWORDS[name].encode(), password.encode())
