-- try_lock --
select pg_try_advisory_xact_lock(hashtext('urbanloc.refresh'), %(region)s);

-- target --
-- The last refresh that changed anything, from the first of the attempts that it took.
select id, created_at
from checkpoint
where region_id = %(region)s and has_changes and id > coalesce((
    select max(id) from checkpoint
    where region_id = %(region)s and is_finished
      and id < (select max(id) from checkpoint where region_id = %(region)s and has_changes)
), 0)
order by id
limit 1;

-- gather --
create temporary table undo on commit drop as
with recorded as not materialized (
    select journal.* from journal join checkpoint on checkpoint.id = checkpoint_id
    where region_id = %(region)s and checkpoint_id >= %(checkpoint)s
)
(select distinct on (relation, key) relation, key, old from recorded where key is not null order by 1, 2, checkpoint_id)
union all
select relation, key, old from recorded where key is null;

-- tables --
-- Each table to undo, with its key, the columns that can be written, and its foreign keys.
select
    relation as name,
    array(
        select attname::text from pg_attribute
        where attrelid = relation::regclass and example ? attname order by attnotnull desc, attnum
    ) as key,
    array(
        select attname::text from pg_attribute
        where attrelid = relation::regclass and attnum > 0 and not attisdropped and attgenerated = ''
    ) as columns,
    (
        select coalesce(jsonb_object_agg(attname, relname), '{}')
        from pg_constraint
        join pg_attribute on (attrelid, attnum) = (conrelid, conkey[1])
        join pg_class on pg_class.oid = confrelid
        where conrelid = relation::regclass and contype = 'f'
    ) as parents
from (select distinct on (relation) relation, key as example from undo) tables;

-- prepare --
analyze undo;
create temporary table undone_object on commit drop as
select (key ->> 'id')::bigint as id, old is null as is_new from undo where relation = 'object';
create temporary table earlier on commit drop as
select id, x, y, sigma_m from reviewed_object where id in (select id from undone_object);

-- delete_new --
delete from {table} live
using undo, jsonb_populate_record(null::{table}, undo.key) old
where undo.relation = {name} and undo.old is null and {same_key};

-- restore_changed --
update {table} live set ({others}) = row({old_others})
from undo, jsonb_populate_record(null::{table}, undo.old) old
where undo.relation = {name} and undo.old is not null and {same_key} and {has_parents};

-- restore_deleted --
insert into {table} ({columns}) overriding system value
select {old_columns}
from undo, jsonb_populate_record(null::{table}, undo.old) old
where undo.relation = {name} and undo.old is not null and {has_parents}
  and not exists (select from {table} live where {same_key})
on conflict do nothing;

-- withdraw_new_objects --
-- Their rows stay, for their reviews, and so that they get the same ids if they are found again.
update object set status = 'withdrawn', unit_id = null, merged_into = null
where id in (select id from undone_object where is_new);
delete from sighting where object_id in (select id from undone_object where is_new);

-- hand_back_reviews --
update review
set applies_to = coalesce(merged_into, object.id),
    is_of_whole = is_of_whole
        or merged_into is null and not exists (select from object part where part.merged_into = object.id)
from object
where object.id = review.object_id and applies_to in (select id from undone_object);
select sum_up_reviews(id)
from undone_object
where exists (select from review where applies_to = undone_object.id)
   or exists (select from verdict where object_id = undone_object.id);

-- keep_results --
update result
set replaced_at = case when result.id in (unit.result_id, unit.published_id) then null else coalesce(replaced_at, now()) end
from undo, unit
where relation = 'unit' and unit.id = (undo.key ->> 'id')::bigint and result.unit_id = unit.id;

-- finish --
with plans as (
    delete from stage_plan where region_id = %(region)s
), sources as (
    update source
    set reading = null, held = null, checked_at = null,
        images_digest = (select sum(digest) from image where source_id = source.id)
    where region_id = %(region)s
), builds as (
    update build set rolled_back_at = now()
    where region_id = %(region)s and started_at >= %(since)s and kind <> 'rollback' and rolled_back_at is null
)
delete from checkpoint where region_id = %(region)s and id >= %(checkpoint)s;

-- release_hold --
update region set held = null where id = %(region)s;
