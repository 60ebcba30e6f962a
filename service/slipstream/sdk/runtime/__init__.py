"""Running a try: the context, XComs, callbacks and waits."""
