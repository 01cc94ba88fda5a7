"""`streamlit run`, with no usage statistics and no lookup of this machine's outside address.

It takes Streamlit's own arguments. With none, it runs the page beside it, on 127.0.0.1.
"""

import os
import sys
from pathlib import Path

from streamlit import net_util
from streamlit.web.cli import main

DEFAULTS = {
    "SERVER_ADDRESS": "127.0.0.1",
    "SERVER_HEADLESS": "true",
    "SERVER_MAX_UPLOAD_SIZE": "64",  # Above the service's limit, whose refusal is translated.
    "CLIENT_TOOLBAR_MODE": "minimal",
}

if __name__ == "__main__":
    for name, value in DEFAULTS.items():
        os.environ.setdefault(f"STREAMLIT_{name}", value)
    os.environ["STREAMLIT_BROWSER_GATHER_USAGE_STATS"] = "false"
    # There is no setting for these, and any browser from an unknown origin sets them off.
    for lookup in ("get_external_ip", "get_internal_ip"):
        if not hasattr(net_util, lookup):
            sys.exit(f"This Streamlit has no {lookup} to switch off. Install the pinned version.")
        setattr(net_util, lookup, lambda: None)
    main(sys.argv[1:] or ["run", str(Path(__file__).with_name("page.py"))], prog_name="streamlit")
