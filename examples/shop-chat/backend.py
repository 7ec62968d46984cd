"""The product's own server. It serves the page, and gives each customer a token."""

from aiohttp import web

from wakeloop import Client

SHOP_OF = {"ann": "acme", "gus": "globex"}


async def session(request: web.Request) -> web.Response:
    customer = request.query.get("as", "")  # your sign-in goes here
    if customer not in SHOP_OF:
        raise web.HTTPForbidden(text="Open /?as=ann or /?as=gus.")
    prefix = f"{SHOP_OF[customer]}:{customer}:"
    async with Client() as client:
        token = await client.mint_token("support", role="chat", prefix=prefix, name=customer)
    url = f"{client.url}/v1/ag-ui/support"
    return web.json_response({"url": url, "token": token, "threadId": f"{prefix}main"})


async def page(request: web.Request) -> web.FileResponse:
    return web.FileResponse("index.html" if request.path == "/" else "bundle.js")


site = web.Application()
site.add_routes([web.get("/", page), web.get("/bundle.js", page), web.post("/session", session)])

if __name__ == "__main__":
    web.run_app(site, host="127.0.0.1", port=8000)
