from django import template

from analysis.bench.measurements import format_bandwidth, format_latency, format_size

register = template.Library()
register.filter("bandwidth", format_bandwidth)
register.filter("latency", format_latency)
register.filter("size", format_size)
