-- begin_writing --
select pg_advisory_lock_shared(hashtext('urbanloc.blobs'), %(region)s);

-- end_writing --
select pg_advisory_unlock_shared(hashtext('urbanloc.blobs'), %(region)s);

-- try_lock_out_writers --
select pg_try_advisory_xact_lock(hashtext('urbanloc.blobs'), %(region)s);

-- columns --
select relname, attname
from pg_attribute
join pg_class on pg_class.oid = attrelid
where atttypid = 'urbanloc.blob_key'::regtype and relkind = 'r' and not attisdropped;

-- named_in --
select {column} from {table} where {column} = any(%(keys)s::text[])

-- unnamed --
select unnest(%(keys)s::text[]) as key except ({named});
