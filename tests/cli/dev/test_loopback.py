"""`roost dev` opens no port to the network, whatever the settings of production say."""

from actors.cli.dev import server


def test_every_host_is_on_loopback(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(server, "run_until_stopped", lambda _, given, __: started.append(given))
    (tmp_path / "app.py").touch()
    (tmp_path / "roost.toml").write_text("host = '::'\n[email]\nhost = '0.0.0.0'")

    server.run(tmp_path, False, {})

    assert [(each.host, each.email.host) for each in started] == [("127.0.0.1", "127.0.0.1")]
