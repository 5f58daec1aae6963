-- columns --
-- Those of a view, in their order.
select
    attname as name, typname as type, col_description(attrelid, attnum) as description,
    case when typname = 'geometry' then postgis_typmod_type(atttypmod) end as shape
from pg_attribute
join pg_type on pg_type.oid = atttypid
where attrelid = format('public.%%I', %(view)s::text)::regclass and attnum > 0
order by attnum;

-- extent --
-- Around the regions' areas or sources, with room for what cameras see beyond them. No view is scanned for it.
select array[
    greatest(st_xmin(box), -180), greatest(st_ymin(box), -90), least(st_xmax(box), 180), least(st_ymax(box), 90)
]
from (
    select st_expand(st_extent(coalesce(area, extent)), 0.002) as box
    from region
    left join source on source.region_id = region.id
    where %(regions)s::text[] is null or name = any(%(regions)s)
) covered
where box is not null;

-- height_references --
select name, height_reference from region;

-- begin --
-- One snapshot for all the statements of a reply.
set transaction isolation level repeatable read read only;
set local statement_timeout = {timeout_ms};

-- some_ids --
select array(select id from {view} where {condition} and id > {after} and id <= {last} limit {most});

-- rows --
select {columns} from {view} where id = any({ids}::bigint[]) order by id;

-- in_box --
-- The envelope of a box without area is a line or a point, which is valid where such a polygon is not.
st_intersects(geom, st_envelope(st_makeline(st_point({west}, {south}, 4326), st_point({east}, {north}, 4326))))

-- and_in_heights --
and (st_ndims(geom) = 2 or st_zmax(geom) >= {lowest} and st_zmin(geom) <= {highest})
