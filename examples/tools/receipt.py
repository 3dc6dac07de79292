"""Data and images: gateway serve --tools examples/tools/receipt.py

It reads ORDER.png, such as 1001.png, from the working folder.
"""

from pathlib import Path

from gateway import Image, ToolOutput, tool


@tool
def show_receipt(order_id: int) -> ToolOutput:
    """Show an order's receipt."""
    scan = Image(Path(f"{order_id}.png").read_bytes(), "image/png")
    return ToolOutput("Here it is.", data={"receipt": 81}, images=[scan])
