"""A page of the portal, as a reader sees it: its tables, links, notes and charts."""

import json
import re
from html import unescape
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Cell(NamedTuple):
    text: str
    link: str | None

    @property
    def number(self):
        """None where the figure is unknown."""
        return float(self.text.replace(",", "").strip("<%")) if re.search(r"\d", self.text) else None


class Table(NamedTuple):
    rows: list[dict[str, Cell]]
    foot: list[dict[str, Cell]]

    def total(self, title):
        return (self.foot or self.rows)[-1][title].number


def _text(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", "", html)).split())


def _links(html):
    return [unescape(each) for each in re.findall(r'<a\b[^>]* href="(/[^"]*)"', html)]


def _table(html):
    titles = [_text(each) for each in re.findall(r"(?s)<th\b.*?</th>", html)]

    def rows(part):
        lines = (re.findall(r"(?s)<td\b.*?</td>", line) for line in re.findall(r"(?s)<tr>.*?</tr>", part))
        cells = ([Cell(_text(each), next(iter(_links(each)), None)) for each in line] for line in lines)
        return [dict(zip(titles, line, strict=True)) for line in cells]

    body, _, foot = html.partition("<tbody>")[2].partition("<tfoot>")
    return Table(rows(body), rows(foot))


class Page:
    def __init__(self, client, address):
        answer = client.get(address, follow_redirects=True)
        assert answer.status_code == 200, (address, _text(answer.text)[-400:])
        self.address, self.html, self.is_html = address, answer.text, answer.mimetype == "text/html"
        self.path, self.given = urlsplit(address).path, dict(parse_qsl(urlsplit(address).query))
        self.links = _links(self.html)
        self.tables = [_table(each) for each in re.findall(r"(?s)<table>.*?</table>", self.html)]
        self.notes = [_text(each) for each in re.findall(r'(?s)<p class="note">.*?</p>', self.html)]
        self.charts = [json.loads(each) for each in re.findall(r'"application/json">(.*?)</script>', self.html)]
        self.days = dict(re.findall(r'type="date" name="(\w+)" value="([^"]*)"', self.html))
        self.heading = _text("".join(re.findall(r"(?s)<h1>.*?</h1>", self.html)[:1]))
