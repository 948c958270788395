from roadcast.radio import SCENARIOS
from tests.deploy.tools import DASHBOARD, PANELS, compose_services, output, program, prometheus, read_yaml
from tests.services.rig import rig, until


def test_the_configuration_is_valid_and_the_alerts_fire_as_they_should():
    output("promtool", "check", "config", "deploy/prometheus/prometheus.yml")
    output("promtool", "test", "rules", "deploy/prometheus/alerts.test.yml")
    cases = str(read_yaml("prometheus/alerts.test.yml"))
    rules = read_yaml("prometheus/alerts.yml")["groups"][0]["rules"]
    assert [rule["alert"] for rule in rules if rule["alert"] not in cases] == []


def test_a_fresh_grafana_finds_the_dashboard_and_its_data_source():
    (source,) = read_yaml("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}
    assert (
        source["jsonData"]["timeInterval"]
        == read_yaml("prometheus/prometheus.yml")["global"]["scrape_interval"]
    )
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    (provider,) = read_yaml("grafana/provisioning/dashboards/roadcast.yml")["providers"]
    mounts = {volume["target"]: volume["source"] for volume in compose_services()["grafana"]["volumes"]}
    assert mounts[provider["options"]["path"]].endswith("deploy/grafana/dashboards")


async def test_eight_unnamed_receivers_are_eight_series_and_the_weak_one_comes_first(tmp_path):
    program("prometheus")
    (panel,) = (panel for panel in PANELS if panel["title"] == "Lowest mean SINR")
    async with rig() as services:
        sender = await services.sender()
        cars = [await services.receiver(sender, "", sinr) for sinr in (*[SCENARIOS["cruise"]] * 7, -20.0)]
        async with prometheus(tmp_path, sender.http, [car.http for car in cars]) as ask:

            async def eight(query):
                return len(found := await ask(query)) == 8 and found

            await until(lambda: eight('up{job="roadcast-receiver"} == 1'))
            ranked = await until(lambda: eight(panel["targets"][0]["expr"].replace("$__rate_interval", "1m")))
        assert ranked[0] == ({"receiver": (await cars[-1].client.receiver_status()).name}, -20)
