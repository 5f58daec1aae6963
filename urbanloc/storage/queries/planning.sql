-- analyze --
-- Plans join tables that were just filled, sooner than autovacuum looks at them.
select relname
from pg_stat_user_tables
join pg_class using (relname)
where schemaname = 'urbanloc' and pg_class.oid = relid and n_mod_since_analyze > 200 + 0.2 * greatest(reltuples, 0);

-- settled_units --
select units
from stage_plan
where region_id = %(region)s and stage = %(stage)s and made_with = %(made_with)s and not exists (
    select from input_change where region_id = %(region)s and (stage is null or stage = any(%(earlier)s::text[]))
);

-- consume_changes --
with consumed as (delete from input_change where region_id = %(region)s returning stage)
delete from stage_plan
where region_id = %(region)s and array_position(%(order)s::text[], stage) > (
    select min(coalesce(array_position(%(order)s::text[], stage), 0)) from consumed
);

-- settled_reasons --
select stale_reason(wanted, built_from, error, is_set_aside), count(*)
from unit
where region_id = %(region)s and stage = %(stage)s and wanted is distinct from built_from
group by 1
union all
select 'no longer needed', count(*)
from unit
where region_id = %(region)s and stage = %(stage)s and wanted is null
having count(*) > 0;

-- prepare --
drop table if exists pg_temp.planned;

-- plan --
-- Unlike an insert, this may use several cores.
create temporary table planned as
select *, coalesce(image_id::text, level::text || '/' || x::text || '/' || y::text, '') collate "C" as key
from (
    select {image_id}::bigint as image_id, {level}::int as level, {x}::int as x, {y}::int as y,
        inputs || %(constants)s as inputs
    from ({plan}) as plan
) as unit;

-- analyze_plan --
analyze planned (key);

-- reasons --
select stale_reason(inputs, built_from, error, is_set_aside and wanted = inputs), count(*)
from planned
left join unit on unit.region_id = %(region)s and unit.stage = %(stage)s and unit.key = planned.key
group by 1
union all
select 'no longer needed', count(*)
from unit
where region_id = %(region)s and stage = %(stage)s and not exists (select from planned where planned.key = unit.key)
having count(*) > 0;

-- adopt --
with dropped as (
    update unit set wanted = null, built_from = null, result_id = null, error = null
    where region_id = %(region)s and stage = %(stage)s and not exists (select from planned where planned.key = unit.key)
), settled as (
    insert into stage_plan values (%(region)s, %(stage)s, %(made_with)s, (select count(*) from planned))
    on conflict (region_id, stage) do update set made_with = excluded.made_with, units = excluded.units
), changed as (
    update unit set wanted = inputs, attempts = 0, error = null, node = null, is_set_aside = false
    from planned
    where region_id = %(region)s and stage = %(stage)s and unit.key = planned.key
      and (wanted is distinct from inputs or error is not null and built_from = inputs)
)
insert into unit (region_id, stage, key, image_id, level, x, y, wanted)
select %(region)s, %(stage)s, key, image_id, level, x, y, inputs
from planned
where not exists (select from unit where region_id = %(region)s and stage = %(stage)s and unit.key = planned.key)
order by image_id, x, y;
