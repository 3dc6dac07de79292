"""A stand-in for Open-Meteo, with its geocoder's rules of matching."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

# language, name, admin1, country, country code, population, °C. A row's index is its latitude.
PLACES = [
    ("en", "Paris", "Texas", "United States", "US", 24_782, 31.0),
    ("en", "Paris", "Île-de-France", "France", "FR", 2_138_551, 18.0),
    ("en", "Tokyo", "Tokyo", "Japan", "JP", 9_733_276, 24.0),
    ("en", "London", "England", "United Kingdom", "GB", 8_961_989, 12.0),
    ("en", "Beijing", "Beijing", "China", "CN", 18_960_744, 5.0),
    ("en", "Shanghai", "Shanghai", "China", "CN", 24_874_500, 11.0),
    ("en", "Bathinda", "Punjab", "India", "IN", 285_788, 35.0),
    ("en", "Bath", "England", "United Kingdom", "GB", 101_557, 13.0),
    ("zh", "北京", "重庆市", "中国", "CN", None, 14.0),
    ("zh", "北京市", "北京市", "中国", "CN", 18_960_744, 5.0),
    ("zh", "上海", "云南", "中国", "CN", None, 20.0),
    ("zh", "上海", "上海市", "中国", "CN", 24_874_500, 11.0),
]


def search(query):
    wanted = query["name"].casefold()
    fields = ("name", "admin1", "country", "country_code", "population")
    results = [
        {"id": row, "latitude": row, "longitude": 0.5}
        | {field: value for field, value in zip(fields, place, strict=True) if value}
        for row, (language, *place, _) in enumerate(PLACES)
        if language == query.get("language", "en")
        and (place[0].casefold().startswith(wanted) if len(wanted) > 2 else place[0] == wanted)
    ]
    return {"results": results} if results else {}


def forecast(query):
    degrees = PLACES[int(float(query["latitude"]))][-1]
    if query.get("temperature_unit") == "fahrenheit":
        degrees = round(degrees * 1.8 + 32, 1)
    known = {
        "temperature_2m": degrees,
        "relative_humidity_2m": 60,
        "weather_code": 2,
        "wind_speed_10m": 9.5,
    }
    asked = {name: known[name] for name in query["current"].split(",")}
    return {"current": {"time": "2026-05-01T12:00", "interval": 900} | asked}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.server.queries.append(query)
        body = json.dumps({"/v1/search": search, "/v1/forecast": forecast}[url.path](query))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


class OpenMeteo(ThreadingHTTPServer):
    """Use it in a `with`. `settings` is a `[tools.weather]` table; `environment` says the same."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.queries = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"geocoding_url": self.url, "forecast_url": self.url}
        self.environment = {"WEATHER_GEOCODING_URL": self.url, "WEATHER_FORECAST_URL": self.url}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
