def command() -> None:
    from urbanloc.jobs.environment import read_settings
    from urbanloc.platform.http.token import api_token

    print(api_token(read_settings()))
