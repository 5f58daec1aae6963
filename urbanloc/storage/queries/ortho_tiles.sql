-- extent --
select array[st_xmin(box), st_ymin(box), st_xmax(box), st_ymax(box)] as bounds, resolution, level, cogs
from (
    select st_extent(geom) as box, min(resolution) as resolution, min(level) as level, count(*) as cogs
    from raster_tile
    where region_id = %(region)s and layer = 'ortho'
) stored
where cogs > 0;

-- stack --
-- From the top down: the reverse of `rasters.stack`.
select blob, bytes, resolution, st_ymin(geom) as lat
from raster_tile tile
join raster_file file on file.id = tile.file_id
where region_id = %(region)s and layer = 'ortho'
  -- The outline of a piece across the antimeridian runs on past 180.
  and (geom && web_box(%(z)s, %(x)s, %(y)s) or geom && st_translate(web_box(%(z)s, %(x)s, %(y)s), 360, 0))
order by captured_on desc nulls first, source_id desc, name desc, x desc, y desc, blob desc;
