-- `region_id + 0` holds a lookup to its spatial index, even in a table that was just filled and has no statistics.

-- objects --
select object.*, (select support_id from mount where object_id = object.id)
from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
cross join lateral (
    select
        id, class as kind, x, y, st_x(geom) as lon, st_y(geom) as lat, st_z(geom) as alt, sigma_m, height_m,
        above_ground_m
    from reviewed_object
    where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s and class = any(%(classes)s)
    offset 0
) object
order by object.x, object.y, alt, kind, id;

-- known --
select support.*
from unnest(%(xs)s::int[], %(ys)s::int[]) square (x, y)
cross join lateral (
    select id, founder_id, x, y from support where in_square(x, y, square.x, square.y) and region_id + 0 = %(region)s offset 0
) support
order by id;

-- new_ids --
select nextval(pg_get_serial_sequence('support', 'id')) from generate_series(1, %(count)s);

-- prepare --
create temporary table incoming_support (like support);

-- write --
insert into support overriding system value select * from incoming_support
on conflict (id) do update set (object_ids, pole_id, signs, lamps, traffic_lights, x, y, geom, sigma_m, height_m) = (
    excluded.object_ids, excluded.pole_id, excluded.signs, excluded.lamps, excluded.traffic_lights, excluded.x,
    excluded.y, excluded.geom, excluded.sigma_m, excluded.height_m
)
where (support.object_ids, support.pole_id, support.signs, support.lamps, support.geom, support.sigma_m, support.height_m)
    is distinct from (
        excluded.object_ids, excluded.pole_id, excluded.signs, excluded.lamps, excluded.geom, excluded.sigma_m,
        excluded.height_m
    );
analyze incoming_support (id);
delete from mount using incoming_support new where support_id = new.id and object_id <> all(new.object_ids);
insert into mount select unnest(object_ids), id from incoming_support
on conflict (object_id) do update set support_id = excluded.support_id where mount.support_id <> excluded.support_id;
drop table incoming_support;

-- retire --
with emptied as (update support set object_ids = '{}' where id = any(%(ids)s::bigint[]) and object_ids <> '{}')
delete from mount where support_id = any(%(ids)s::bigint[]);
