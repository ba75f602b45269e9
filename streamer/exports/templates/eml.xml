<?xml version="1.0" encoding="UTF-8"?>
{% macro party(role) %}
{% if about.creator or about.institution %}
    <{{ role }}>
  {% if about.creator %}
      <individualName><surName>{{ about.creator }}</surName></individualName>
  {% endif %}
  {% if about.institution %}
      <organizationName>{{ about.institution }}</organizationName>
  {% endif %}
  {% if about.email %}
      <electronicMailAddress>{{ about.email }}</electronicMailAddress>
  {% endif %}
    </{{ role }}>
{%- endif %}
{% endmacro %}
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" packageId="streamer-{{ coverage.start | iso }}-{{ now }}" system="streamer" xml:lang="en">
  <dataset>
    <title>{{ coverage.title }}</title>
{{ party("creator") }}
{{ party("metadataProvider") }}
    <pubDate>{{ (now | iso)[:10] }}</pubDate>
    <abstract><para>{{ coverage.summary }}</para></abstract>
{% if about.license %}
    <intellectualRights><para>{{ about.license }}</para></intellectualRights>
{% endif %}
{% if about.info_url %}
    <distribution><online><url function="information">{{ about.info_url }}</url></online></distribution>
{% endif %}
    <coverage>
      <geographicCoverage>
        <geographicDescription>The bounds of the events</geographicDescription>
        <boundingCoordinates>
          <westBoundingCoordinate>{{ "%.5f" | format(coverage.west) }}</westBoundingCoordinate>
          <eastBoundingCoordinate>{{ "%.5f" | format(coverage.east) }}</eastBoundingCoordinate>
          <northBoundingCoordinate>{{ "%.5f" | format(coverage.north) }}</northBoundingCoordinate>
          <southBoundingCoordinate>{{ "%.5f" | format(coverage.south) }}</southBoundingCoordinate>
        </boundingCoordinates>
      </geographicCoverage>
      <temporalCoverage>
        <rangeOfDates>
          <beginDate><calendarDate>{{ (coverage.start | iso)[:10] }}</calendarDate></beginDate>
          <endDate><calendarDate>{{ (coverage.end | iso)[:10] }}</calendarDate></endDate>
        </rangeOfDates>
      </temporalCoverage>
    </coverage>
{{ party("contact") }}
  </dataset>
</eml:eml>
