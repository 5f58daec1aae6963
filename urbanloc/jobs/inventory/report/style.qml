{% macro symbol(name, colour) %}
{% set kind = kind or "marker" %}
<symbol name="{{ name }}" type="{{ kind }}" alpha="1">
  <layer class="Simple{{ kind | capitalize }}" enabled="1">
    <Option type="Map">
      {% if kind == "line" %}
      <Option name="line_color" type="QString" value="{{ colour }}"/>
      <Option name="line_width" type="QString" value="0.5"/>
      {% elif kind == "fill" %}
      <Option name="color" type="QString" value="{{ colour }}"/>
      <Option name="outline_style" type="QString" value="no"/>
      {% else %}
      <Option name="color" type="QString" value="{{ colour }}"/>
      <Option name="name" type="QString" value="{{ shape }}"/>
      <Option name="outline_color" type="QString" value="#ffffff"/>
      <Option name="size" type="QString" value="3"/>
      {% endif %}
    </Option>
  </layer>
</symbol>
{% endmacro %}
<qgis version="3.22.0" styleCategories="Symbology|Labeling|MapTips" labelsEnabled="{{ 1 if label else 0 }}">
{% if column %}
<renderer-v2 type="categorizedSymbol" attr="{{ column }}">
  <categories>
    {% for value, _ in categories %}
    <category value="{{ value }}" label="{{ value | words }}" symbol="{{ loop.index }}" render="true"/>
    {% endfor %}
    <category value="" label="other" symbol="0" render="true"/>
  </categories>
  <symbols>
    {{ symbol(0, "#8c8c8c") }}
    {% for _, colour in categories %}
    {{ symbol(loop.index, colour) }}
    {% endfor %}
  </symbols>
</renderer-v2>
{% else %}
<renderer-v2 type="singleSymbol"><symbols>{{ symbol(0, colour or "#404040") }}</symbols></renderer-v2>
{% endif %}
{% if label %}
<labeling type="simple">
  <settings><text-style fieldName="{{ label }}" fontSize="9"/><placement placement="3" placementFlags="2"/></settings>
</labeling>
{% endif %}
{% if has_photo %}
<mapTip>&lt;img width="320" src="file:///[% file_path(layer_property(@layer, 'path')) %]/photos/[% "id" %].jpg"></mapTip>
{% endif %}
</qgis>
