-- stack --
-- The tiles that reach into a box, from the bottom up.
select source_id, from_points, resolution, west, south, east, north, blob
from raster_tile tile
join raster_file file on file.id = tile.file_id
where region_id = %(region)s and layer = %(layer)s
  and bounds && box(point(%(west)s, %(south)s), point(%(east)s, %(north)s))
order by captured_on nulls last, source_id, name, x, y, blob;

-- coverage --
select min(west) as west, min(south) as south, max(east) as east, max(north) as north, min(resolution) as resolution
from raster_tile
where region_id = %(region)s and layer = %(layer)s
having count(*) > 0;

-- boxes --
select west, south, east, north, resolution from raster_tile where region_id = %(region)s and layer = %(layer)s;

-- files --
select name, stamp from raster_file where source_id = %(source)s;

-- stretch --
select stretch from raster_file where source_id = %(source)s and stretch is not null order by name limit 1;

-- remove_file --
delete from raster_file where source_id = %(source)s and name = %(name)s;

-- add_file --
insert into raster_file (source_id, name, stamp, captured_on, from_points, crs, heights, stretch)
values (%(source)s, %(name)s, %(stamp)s, %(captured_on)s, %(from_points)s, %(crs)s, %(heights)s, %(stretch)s)
returning id;

-- source_extent --
select st_asbinary(st_extent(geom)::geometry)
from raster_tile tile
join raster_file file on file.id = tile.file_id
where source_id = %(source)s;

-- other_source_of_heights --
select min(location)
from source
where region_id = %(region)s and id <> %(source)s and kind in ('dsm', 'lidar', 'buildings', 'photos');
