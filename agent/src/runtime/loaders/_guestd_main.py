"""Runs the source beside this file as if it were saved at $GUESTD_SCRIPT."""


def _guestd_run() -> None:
    import os
    import sys

    # This module becomes the script: multiprocessing imports it by name in each new worker.
    namespace = globals()
    del namespace["_guestd_run"]
    here = os.path.dirname(namespace["__file__"])
    source = os.path.join(here, "source.py")
    script = os.environ.get("GUESTD_SCRIPT", source)
    namespace.update(__file__=script, __doc__=None)

    if namespace["__name__"] == "__main__":
        if sys.path[0] == os.path.realpath(here):
            sys.path[0] = os.path.realpath(os.path.dirname(script))
        sys.path.append(here)
        module = vars(sys)["__spec__"]
        loader = type(namespace["__loader__"])("__main__", source)
        namespace.update(__loader__=loader, __spec__=type(module)("_guestd_main", loader))
    sys.argv[0] = script

    try:
        with open(source, "rb") as file:
            code = compile(file.read(), source, "exec", dont_inherit=True)
        exec(code, namespace)
    except SystemExit:
        raise
    except BaseException as error:
        # Leave this file's frames out of the traceback.
        frames = error.__traceback__ and error.__traceback__.tb_next
        report = sys.excepthook
        sys.excepthook = lambda kind, value, _: report(kind, value.with_traceback(frames), frames)
        raise


_guestd_run()
