-- find --
select id, name from image where region_id = %(region)s and (name = %(photo)s or id::text = %(photo)s) order by id;

-- note --
-- The journal may hold the photo as it was before an edit, under another uid.
insert into deleted_photo
select region_id, uid, name, captured_at from image where id = %(image)s
union
select region_id, uid, name, captured_at
from journal, jsonb_populate_record(null::image, old)
where relation = 'image' and (key ->> 'id')::bigint = %(image)s and old is not null
on conflict do nothing;

-- forget --
with units as (
    select id from unit where image_id = %(image)s
    union
    select (old ->> 'id')::bigint from journal where relation = 'unit' and (old ->> 'image_id')::bigint = %(image)s
)
delete from journal
where checkpoint_id in (select id from checkpoint where region_id = %(region)s)
  and case relation
      when 'image' then (key ->> 'id')::bigint = %(image)s
      when 'result' then (old ->> 'unit_id')::bigint in (select id from units)
      else (old ->> 'image_id')::bigint = %(image)s
  end;

-- delete --
delete from image where id = %(image)s;

-- release_blobs --
-- A refresh leaves the keys that it wrote announced, which would spare them for some hours.
delete from loose_blob
where is_unfinished and key in (select key from loose_blob where not is_unfinished and since >= now() and prefix = %(prefix)s);

-- list --
select uid, name, captured_at from deleted_photo where region_id = %(region)s;
