-- try_lock --
-- Held by the driver's connection, so it ends with the driver, however that ends.
select pg_try_advisory_lock(hashtext('urbanloc.build'), %(region)s);

-- unlock --
select pg_advisory_unlock(hashtext('urbanloc.build'), %(region)s);

-- start --
with started as (
    insert into build (region_id, kind, inputs) values (%(region)s, %(kind)s, %(inputs)s) returning id
)
update region set lease = started.id from started where region.id = %(region)s returning lease;

-- check_lease --
select true from region where id = %(region)s and lease = %(build)s for share;

-- stale --
select id from unit
where region_id = %(region)s and stage = %(stage)s and wanted is distinct from built_from and not is_set_aside
order by id;

-- stale_tiles --
select id, greatest(1, photos) as photos
from unit
cross join lateral (
    select count(*) as photos
    from image
    where region_id + 0 = %(region)s and (blob is not null or not %(with_pixels)s)
      and inside(image.x, image.y, unit.x * 2 ^ level, unit.y * 2 ^ level, (unit.x + 1) * 2 ^ level, (unit.y + 1) * 2 ^ level)
) tile
where region_id = %(region)s and stage = %(stage)s and wanted is distinct from built_from
order by photos desc, id;

-- take_up_again --
update unit set is_set_aside = false where region_id = %(region)s and wanted is distinct from built_from and is_set_aside;

-- still_stale --
select id from unit where id = any(%(ids)s) and wanted is distinct from built_from order by id;

-- units --
select unit.id, key, image_id, level, x, y, wanted, result_id, digest, blob, summary
from unit
left join result on result.id = unit.result_id
where unit.id = any(%(ids)s) and wanted is distinct from built_from
order by unit.id;

-- neighbours --
select level, x, y, blob
from unit
join result on result.id = unit.result_id
where region_id = %(region)s and stage = %(stage)s and level = %(level)s and blob is not null
  and x between %(x)s::int - %(rings)s and %(x)s::int + %(rings)s
  and y between %(y)s::int - %(rings)s and %(y)s::int + %(rings)s
order by x, y;

-- add_result --
insert into result (unit_id, digest, blob, summary) values (%(unit)s, %(digest)s, %(blob)s, %(summary)s) returning id;

-- succeed --
update unit
set result_id = %(result)s, built_from = %(inputs)s, seconds = %(seconds)s, geom = st_geomfromwkb(%(geom)s, 4326),
    attempts = 0, error = null, node = null
where id = %(unit)s;

-- fail --
update unit
set attempts = attempts + %(attempts)s, error = %(error)s, node = %(node)s, geom = st_geomfromwkb(%(geom)s, 4326),
    is_set_aside = %(killed_workers)s and image_id is not null
where id = %(unit)s;

-- failures --
select stage, coalesce(image.name, key) as unit, error, attempts, node, is_set_aside
from unit
left join image on image.id = unit.image_id
where unit.region_id = %(region)s and stage = any(%(stages)s) and error is not null
  and wanted is distinct from built_from
order by unit.id
limit 1000;

-- prune --
-- Versions that an earlier build replaced. They outlive it for as long as a query or a job may be reading them, or a
-- rollback may return to them.
delete from result
using unit
where unit.id = result.unit_id and unit.region_id = %(region)s
  and replaced_at < (select horizon(prefix::text) from region where id = %(region)s)
  and replaced_at < all (select created_at from checkpoint where region_id = %(region)s);

-- drop_unneeded --
delete from unit where region_id = %(region)s and stage = any(%(stages)s) and wanted is null;

-- flip --
update unit set published_id = result_id
where region_id = %(region)s and stage = any(%(stages)s) and published_id is distinct from result_id;

-- finish --
with finished as (
    update build
    set finished_at = now(), units = %(units)s, objects_added = %(added)s, objects_removed = %(removed)s,
        objects_moved = %(moved)s
    where id = %(build)s
    returning region_id
)
update region set held = null
from finished
where region.id = region_id and held is not null and not exists (
    select from unit where unit.region_id = region.id and stage = 'objects' and published_id is distinct from result_id
);

-- is_held --
select held is not null from region where id = %(region)s;

-- hold --
with noted as (update build set held = %(held)s, units = %(units)s where id = %(build)s returning region_id)
update region set held = %(held)s from noted where region.id = region_id;

-- note_held_sources --
insert into build (region_id, kind, inputs, held) values (%(region)s, 'refresh', %(inputs)s, %(held)s);
