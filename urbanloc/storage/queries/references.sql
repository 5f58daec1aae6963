-- plan --
-- A tile is 448 pixels wide at every level. The finest level suits the orthophoto, and the coarsest its extent.
with ortho as (
    select *, round(log(2, (448 * greatest(resolution, %(reference_pixel_m)s))::numeric))::int as finest
    from raster_tile
    where region_id = %(region)s and layer = 'ortho'
), extent as (
    select greatest(max(east) - min(west), max(north) - min(south)) as width from ortho
), tile as (
    select at_level as level, column_x as x, row_y as y, sum(digest) as digest
    from ortho, extent, generate_series(finest, finest + 5) at_level,
        generate_series(floor(west / 2 ^ at_level)::int, ceil(east / 2 ^ at_level)::int - 1) column_x,
        generate_series(floor(south / 2 ^ at_level)::int, ceil(north / 2 ^ at_level)::int - 1) row_y
    where at_level = finest or 2 ^ at_level < 3 * width
    group by 1, 2, 3
)
select tile.level, tile.x, tile.y, jsonb_build_object('ortho', tile.digest, 'heights', sum(heights.digest)) as inputs
from tile
left join raster_tile heights on heights.region_id = %(region)s and heights.layer <> 'ortho' and heights.bounds && box(
    point(tile.x * 2 ^ tile.level, tile.y * 2 ^ tile.level),
    point((tile.x + 1) * 2 ^ tile.level, (tile.y + 1) * 2 ^ tile.level)
)
-- A region with no heights at all is taken to be level.
where heights.digest is not null
   or not exists (select from raster_tile where region_id = %(region)s and layer <> 'ortho')
group by tile.level, tile.x, tile.y, tile.digest;

-- published --
-- Rasters have no versions, so their digest stands for one.
select
    sum(hashint8(published_id)) as results, sum((summary ->> 'references')::int)::int as total,
    array_agg(distinct level) as levels,
    (select sum(digest) from raster_tile where region_id = %(region)s) as rasters
from unit
join result on result.id = published_id
where region_id = %(region)s and stage = 'references' and blob is not null
having exists (select from raster_tile where region_id = %(region)s and layer = 'ortho') and count(*) > 0;

-- tune_index --
-- The index holds other regions and unpublished versions too, so a scan goes on until it has enough of the right ones.
set local hnsw.iterative_scan = relaxed_order;
set local hnsw.ef_search = 64;
set local enable_sort = off;

-- nearest --
select number - 1 as view, level, x, y, distance
from unnest(%(codes)s::varbit[]) with ordinality as asked (code, number)
cross join lateral (
    select level, x, y, code <~> asked.code::bit(1536) as distance
    from published_reference
    where region_id = %(region)s
    order by distance
    limit %(count)s
) nearest;

-- all --
select level, x, y, substring(varbit_send(code) from 5) as code
from published_reference
where region_id = %(region)s
order by level, x, y;

-- near --
-- At each level, those within sight of a camera whose photo would be of that level's scale.
select level, x, y, substring(varbit_send(code) from 5) as code
from unnest(%(levels)s::int[]) at_level
cross join lateral (select %(radius)s + 2 ^ at_level as metres) reach
cross join lateral (
    select * from published_reference
    where region_id = %(region)s and level = at_level
      and x between %(x)s - metres and %(x)s + metres and y between %(y)s - metres and %(y)s + metres
    order by point(x, y) <-> point(%(x)s, %(y)s), x, y
    limit %(count)s
) nearby;

-- blobs --
select blob
from unit
join result on result.id = published_id
where region_id = %(region)s and stage = 'references' and level = %(level)s and blob is not null
  and x between %(west)s and %(east)s and y between %(south)s and %(north)s
order by x, y;
