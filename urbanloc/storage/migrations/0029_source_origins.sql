-- Where a source's files are, and how far its links may lead.

alter table source
    add node text, -- The machine that last read it.
    add confined_to text[]; -- For one that came over HTTP, the places that the server allowed, with links followed.

-- What was allowed at the time was not recorded, so these are held to their own folders.
update source
set confined_to = array[case when location ~ '\.[^/]*$' then regexp_replace(location, '[^/]*$', '') else location || '/' end]
where location like '/%' and exists (
    select from job
    join region on region.name = job.region, jsonb_array_elements_text(call -> 'paths') path
    where region.id = region_id and call @> '{"confined": true}' and location in (path, regexp_replace(path, '/[^/]*$', ''))
);
