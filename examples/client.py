"""Place one order, however often this program is run or interrupted.

Usage: TOKEN=... python3 client.py API_URL STATE_FILE PRODUCT_ID QUANTITY

STATE_FILE stands for this one order. It keeps the key, as a row in your own database would.
"""

import json
import os
import random
import sys
import time
import uuid
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.error import HTTPError
from urllib.request import Request, urlopen

# The deployment's retry window. Past it, a resend could make a second order.
RETRY_WINDOW_SECONDS = int(os.environ.get("RETRY_WINDOW_HOURS", "24")) * 3600


def saved_key(state: Path) -> str:
    """The key in `state`. A new one is on disk before it is ever sent."""
    with NamedTemporaryFile("w", dir=state.parent) as new:
        json.dump({"key": str(uuid.uuid4()), "since": time.time()}, new)
        new.flush()
        os.fsync(new.fileno())
        with suppress(FileExistsError):
            os.link(new.name, state)  # never replaces a key, even if two copies start at once
    folder = os.open(state.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)
    saved = json.loads(state.read_text())
    if time.time() - saved["since"] > RETRY_WINDOW_SECONDS:
        sys.exit(f"{state} is past the retry window: check whether its order exists.")
    return str(saved["key"])


def place_order(api: str, token: str, key: str, order: dict[str, object]) -> str:
    """The order as JSON. Exits if it is refused, or is still unsettled after some tries."""
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
    request = Request(f"{api.rstrip('/')}/orders", json.dumps(order).encode(), headers)
    for attempt in range(7):
        pause = random.uniform(0, 0.2 * 2**attempt)
        try:
            with urlopen(request, timeout=10) as response:
                if "Idempotency-Expires" in response.headers:
                    return str(response.read().decode())
        except HTTPError as error:
            if error.code < 500 and error.code not in (408, 429):
                sys.exit(f"{error.code}: {error.read().decode()}")
            retry_after = error.headers.get("Retry-After", "")
            pause += int(retry_after) if retry_after.isdigit() else 0
        except (OSError, HTTPException):
            pass  # No answer: the order may or may not exist.
        time.sleep(pause)
    sys.exit("No final answer yet. Run the same command again.")


if __name__ == "__main__":
    if len(sys.argv) != 5 or "TOKEN" not in os.environ:
        sys.exit(__doc__)
    api, state, product_id, quantity = sys.argv[1:]
    order = {"productId": product_id, "quantity": int(quantity)}
    print(place_order(api, os.environ["TOKEN"], saved_key(Path(state)), order))
