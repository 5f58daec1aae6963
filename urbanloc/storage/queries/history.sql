-- recording --
select
    nullif(current_setting('urbanloc.checkpoint', true), '')::bigint as checkpoint,
    nullif(current_setting('urbanloc.source', true), '')::integer as source;

-- record --
select
    set_config('urbanloc.checkpoint', coalesce(%(checkpoint)s::text, ''), false) as checkpoint,
    set_config('urbanloc.source', coalesce(%(source)s::text, ''), false) as source;

-- expire --
delete from checkpoint where region_id = %(region)s and created_at < now() - make_interval(days => %(days)s);

-- latest --
select max(id) from checkpoint where region_id = %(region)s;

-- begin --
-- The shared lock keeps a rollback out until the refresh has ended.
insert into checkpoint (region_id)
select %(region)s from pg_advisory_lock_shared(hashtext('urbanloc.refresh'), %(region)s)
returning id;

-- end --
select pg_advisory_unlock_shared(hashtext('urbanloc.refresh'), %(region)s);

-- note_changes --
update checkpoint set has_changes = true where id = %(checkpoint)s;

-- finish --
update checkpoint set is_finished = true where id = %(checkpoint)s;

-- note_new_source --
insert into journal (checkpoint_id, source_id, relation, key)
values (%(checkpoint)s, %(source)s, 'source', jsonb_build_object('id', %(source)s::integer));

-- keep_source --
delete from journal where source_id = %(source)s;

-- forget_images --
delete from journal where relation = 'image' and source_id = %(source)s and old ->> 'uid' = any(%(uids)s);

-- held_regions --
select name, held is not null or exists (select from source where region_id = region.id and held is not null)
from region
order by name;
