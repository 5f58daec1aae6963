-- try_lock --
-- Held by the driver's connection, so it ends with the driver, however that ends.
select pg_try_advisory_lock(hashtext('urbanloc.build'), %(region)s);

-- unlock --
select pg_advisory_unlock(hashtext('urbanloc.build'), %(region)s);

-- start --
with started as (insert into build (region_id) values (%(region)s) returning id)
update region set lease = started.id from started where region.id = %(region)s returning lease;

-- check_lease --
select true from region where id = %(region)s and lease = %(build)s for share;

-- prepare_plan --
create temporary table if not exists planned (
    image_id bigint,
    level integer,
    x integer,
    y integer,
    inputs jsonb not null,
    key text generated always as (coalesce(image_id::text, level::text || '/' || x::text || '/' || y::text, '')) stored
);
truncate planned;

-- plan --
insert into planned ({columns}) select {selection} from ({plan}) as plan;

-- analyze_plan --
analyze planned;

-- reasons --
-- Null for the units that are up to date.
select
    case
        when built_from = inputs then null
        when error is not null then 'failed last time'
        when built_from is null then 'new'
        else (
            select string_agg(key, ', ' order by key) || ' changed'
            from jsonb_object_keys(inputs || built_from) key
            where inputs -> key is distinct from built_from -> key
        )
    end as reason,
    count(*) as units
from planned
left join unit on unit.region_id = %(region)s and unit.stage = %(stage)s and unit.key = planned.key
group by 1
union all
select 'no longer needed', count(*)
from unit
where region_id = %(region)s and stage = %(stage)s and not exists (select from planned where planned.key = unit.key)
having count(*) > 0;

-- adopt_plan --
with dropped as (
    update unit set wanted = null, built_from = null, result_id = null, error = null
    where region_id = %(region)s and stage = %(stage)s and not exists (select from planned where planned.key = unit.key)
)
insert into unit (region_id, stage, key, image_id, level, x, y, wanted)
select %(region)s, %(stage)s, key, image_id, level, x, y, inputs
from planned
where not exists (
    select from unit
    where region_id = %(region)s and stage = %(stage)s and unit.key = planned.key
      and wanted = inputs and (error is null or built_from is distinct from inputs)
)
order by image_id, x, y
on conflict (region_id, stage, key) do update set wanted = excluded.wanted, attempts = 0, error = null;

-- stale --
select id from unit where region_id = %(region)s and stage = %(stage)s and wanted is distinct from built_from order by id;

-- still_stale --
select id from unit where id = any(%(ids)s) and wanted is distinct from built_from order by id;

-- units --
select unit.id, key, image_id, level, x, y, wanted, result_id, digest, blob, summary
from unit
left join result on result.id = unit.result_id
where unit.id = any(%(ids)s)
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
    attempts = 0, error = null
where id = %(unit)s;

-- fail --
update unit set attempts = attempts + 1, error = %(error)s where id = any(%(ids)s);

-- failures --
select stage, coalesce(image.name, key) as unit, error
from unit
left join image on image.id = unit.image_id
where unit.region_id = %(region)s and stage = any(%(stages)s) and error is not null
  and wanted is distinct from built_from
order by unit.id
limit 1000;

-- prune --
-- Versions that an earlier build replaced. They outlived it for the sake of queries that were under way.
delete from result
using unit
where unit.id = result.unit_id and unit.region_id = %(region)s
  and result.id is distinct from unit.result_id and result.id is distinct from unit.published_id;

-- drop_unneeded --
delete from unit where region_id = %(region)s and stage = any(%(stages)s) and wanted is null;

-- flip --
update unit set published_id = result_id
where region_id = %(region)s and stage = any(%(stages)s) and published_id is distinct from result_id;

-- finish --
update build set finished_at = now() where id = %(build)s;

-- analyze --
-- Plans join tables that were just filled, sooner than autovacuum looks at them.
select relname
from pg_stat_user_tables
join pg_class using (relname)
where schemaname = 'urbanloc' and pg_class.oid = relid and n_mod_since_analyze > 200 + 0.2 * greatest(reltuples, 0);
