"""All five hooks, doing nothing."""

from gateway import hooks


@hooks.before_model
async def before(request, ctx):
    pass


@hooks.around_tool
async def around(call, ctx, run):
    return await run(call)


@hooks.filter_text
async def unchanged(text, ctx):
    return text


@hooks.on_request
async def requested(event, ctx):
    pass


@hooks.after_run
async def after(done, ctx):
    pass
